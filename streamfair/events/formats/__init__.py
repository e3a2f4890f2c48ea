"""The shapes in which systems write decisions: lists of rows, change feeds and model servers' logs."""
