"""`tf.train.Example` and `SequenceExample`, without TensorFlow."""
