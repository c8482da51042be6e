"""One module per dataset: its source, its verification and its reader."""
