"""Work on finished files and samples: audit, evaluate, diagnose, check and draft a config."""
