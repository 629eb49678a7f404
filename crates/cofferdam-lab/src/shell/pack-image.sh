# Packs the root file system $1, named $2 and with the settings $3, as the archive $4 that every engine loads.
work=$4.parts
rm -rf "$work"
mkdir "$work"
cd "$work"
ln "$1" layer.tar

layer=$(sha256sum layer.tar)
printf '{"os": "linux", "architecture": "%s", "config": {%s}, "history": [{}], "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' \
  "$(dpkg --print-architecture)" "$3" "${layer%% *}" >config.json
printf '[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": ["%s:latest"]}]' "$2" >manifest.json
tar --create --file "$4" config.json layer.tar manifest.json
rm -r "$work"
