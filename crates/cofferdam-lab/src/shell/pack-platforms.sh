# Packs the root file system $1 as the archive $2, with one name for this machine's platform and for s390x. Each says
# which it is in $PLATFORM. An engine that keeps one platform for a name loads s390x.
work=$2.parts
rm -rf "$work"
mkdir -p "$work/blobs/sha256"
cd "$work"
# Stores stdin, and gives the fields that describe it.
blob() {
  cat >new
  sum=$(sha256sum new | cut -c-64)
  printf '"digest": "sha256:%s", "size": %s, "mediaType": "application/vnd.oci.image.%s"' "$sum" "$(wc -c <new)" "$1"
  mv new "blobs/sha256/$sum"
}
sum_in() { echo "$1" | sed 's/.*sha256:\([0-9a-f]*\).*/\1/'; }

layer=$(blob layer.v1.tar <"$1")
manifests=
for architecture in "$(dpkg --print-architecture)" s390x; do
  platform="\"os\": \"linux\", \"architecture\": \"$architecture\""
  config=$(printf '{%s, "config": {"Env": ["PATH=/bin", "PLATFORM=%s"]}, "history": [{}], "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' \
    "$platform" "$architecture" "$(sum_in "$layer")" | blob config.v1+json)
  manifest=$(printf '{"schemaVersion": 2, "config": {%s}, "layers": [{%s}]}' "$config" "$layer" | blob manifest.v1+json)
  manifests="$manifests${manifests:+,}{$manifest, \"platform\": {$platform}}"
done
index=$(printf '{"schemaVersion": 2, "manifests": [%s]}' "$manifests" | blob index.v1+json)
name=localhost/platforms:latest
printf '{"schemaVersion": 2, "manifests": [{%s, "annotations": {"io.containerd.image.name": "%s"}}]}' "$index" $name >index.json
printf '[{"Config": "blobs/sha256/%s", "Layers": ["blobs/sha256/%s"], "RepoTags": ["%s"]}]' \
  "$(sum_in "$config")" "$(sum_in "$layer")" $name >manifest.json
echo '{"imageLayoutVersion": "1.0.0"}' >oci-layout
tar --create --file "$2" -- *
rm -r "$work"
