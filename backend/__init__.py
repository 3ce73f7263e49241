"""The Label Studio integration: client, projects, label configs, results and ML backend routes."""
