import numpy as np

from monitor.core.maps.distances import PipeDistances


def test_distances_cross_a_pump_and_reach_a_pipe_by_its_nearer_end():
    # 0 -100 m- 1 =pump= 2 -40 m- 3, where the last pipe is listed from its far end.
    starts, ends, lengths = np.array([0, 1, 3]), np.array([1, 2, 2]), np.array([100.0, 0, 40])
    distances = PipeDistances(4, starts, ends, lengths, pipes=np.array([0, 2]))
    np.testing.assert_allclose(distances.to_pipes(np.array([0]), np.inf), [50, 120], atol=0.01)
