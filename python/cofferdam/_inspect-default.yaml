# For a task that asks for Docker and has no file of its own. Inspect's provider gives it this image too.
services:
  default: {image: "python:3.12-bookworm", command: sleep infinity, network_mode: none}
