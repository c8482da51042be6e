"""The course's static website. `build.build_site` is the entry point."""
