# Adds the host's programs that follow $3, and what they need, to the root file system $1, in folder $2, packed as $3.
base=$1 root=$2 tar=$3
shift 3
umask 022
mkdir "$root"
cd "$root"
tar --extract --file "$base"

libraries=$(ldd "$@" 2>/dev/null | sed -n 's|^\t[^/]*\(/[^ ]*\) (0x.*|\1|p' | sort -u)
cp --dereference --parents "$@" $libraries .
for data in /etc/ImageMagick-* /etc/X11/app-defaults /etc/fonts /etc/jwm /usr/lib/locale/C.utf8 /usr/share/X11/locale \
  /usr/share/X11/xkb /usr/share/fonts/truetype/dejavu /usr/lib/*/ImageMagick-*/modules-*/coders/png.*; do
  if [ -e "$data" ]; then cp --recursive --dereference --parents "$data" .; fi
done

# One entry for any host and display.
printf '\377\377\0\0\0\0\0\22MIT-MAGIC-COOKIE-1\0\20sixteen-letters!' >root/cookie
cat >entrypoint <<END
#!/bin/sh
exec Xvfb -displayfd 3 -auth /root/cookie -screen 0 333x200x16 -wr 3>/tmp/number
END
chmod +x entrypoint

tar --create --numeric-owner --file "$tar" .
