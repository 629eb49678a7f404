# Gives the claim at $2 what the image has at $1. It does so once, whole or not at all, and over nothing.
cd "$2"
if [ -d "$1" ] && [ ! -e seeded ] && { [ ! -e workspace ] || rmdir workspace 2>/dev/null; }; then
  rm -rf seed
  cp -a "$1/." seed
  mv seed workspace
fi
: >seeded
