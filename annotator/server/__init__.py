"""The processes and web app that `annotator up` runs."""
