# Puts the settings $2 and a guest of $3 bytes in the folder $1. The pod boots when the guest appears.
cd "$1"
mkdir -p private
chmod 711 .
chmod 700 private
printf %b "$2" >private/settings
receive cofferdam-guest "$3"
