def expected(objective, point, seed):
    return objective.expected_information(point)
