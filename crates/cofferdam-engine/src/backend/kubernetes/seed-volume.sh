# Gives the volume at $2 what the image has at $1, if it is empty, as an engine does.
mkdir -p "$2/data"
if [ -d "$1" ] && [ -z "$(ls -A "$2/data")" ]; then cp -a "$1/." "$2/data"; fi
