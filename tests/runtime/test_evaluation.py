import numpy as np

from latentd_runtime.evaluation import IncidentFigures, evaluate_incidents


def test_an_incident_counts_within_its_own_group_and_the_grace_alone():
    groups = np.tile([0, 1], 1000)
    is_anomaly, raises = np.zeros((2, 1000, 2), bool)
    is_anomaly[100:120, 0] = is_anomaly[500:510, 0] = is_anomaly[990:, 0] = is_anomaly[300:310, 1] = True
    raises[[104, 110, 609, 700], 0] = True  # twice in the first stretch, at the end of the second's grace, and false
    raises[[0, 105, 410], 1] = True  # after the other group's end, during its anomaly, and a row too late
    figures = evaluate_incidents(groups, is_anomaly.ravel(), raises.ravel())
    assert figures == IncidentFigures(stretches=4, found=2, raised=7, false=4, median_delay=(4 + 109) / 2)
