import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from monitor.stream.publisher import Publisher
from tests.stream.rig import topic_messages
from tests.stream.toy import Toy

pytestmark = pytest.mark.xdist_group("kafka")


def test_nothing_is_lost_on_a_topic_whose_partitions_are_still_being_made(kafka_server):
    grids = [Toy(f"n{number}", sensors=4000) for number in range(12)]
    readings = grids[0].readings(70, leaks=0)
    # It is a race, which many partitions and several batches at once make likely.
    for _ in range(6):
        connection = kafka_server.connection()
        admin, topic = AdminClient(connection.librdkafka_settings()), connection.readings_topic("power")
        with Publisher(connection) as publisher:
            admin.create_topics([NewTopic(topic, 100, 1)])[topic].result()
            for grid in grids:
                publisher.send(grid.site, readings, frames_per_message=7)
        assert len(topic_messages(connection, topic)) == 10 * len(grids)
        admin.delete_topics([topic])[topic].result()
