FROM debian:bookworm-slim

# Cofferdam needs only the X server. The others are a window manager, a terminal, a font, and xwininfo for `ready`.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends xvfb jwm xterm fonts-dejavu-core x11-utils \
    && rm -rf /var/lib/apt/lists/*

RUN useradd --create-home --shell /bin/bash agent
USER agent
