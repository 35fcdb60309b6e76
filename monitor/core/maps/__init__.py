"""A network as it is drawn: nodes, links and sensors with coordinates."""
