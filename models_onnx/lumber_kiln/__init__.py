"""The kiln's classifiers of boards, one for each schedule."""
