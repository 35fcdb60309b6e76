"""Events and anomalies as files for a spreadsheet or a GIS."""
