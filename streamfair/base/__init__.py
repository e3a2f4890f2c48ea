"""What all estimators share: the learner interface, encoding, compilation, and saving and loading."""
