#!/bin/bash
# Makes small OCI images out of this machine's programs, for tests and benchmarks.
#
#   image.sh copy ROOT PROGRAM...         copies programs to ROOT/bin, with their libraries
#   image.sh pack LAYOUT CONFIG ROOT...   writes an image with a layer for each ROOT, and prints its digest
#   image.sh push LAYOUT URL TAG USER     uploads the image to the repository at URL, as NAME:PASSWORD
set -euo pipefail
type=application/vnd.oci.image

copy() {
    local root=$1 program
    mkdir -p "$root/bin"
    for program in "${@:2}"; do
        program=$(type -P "$program")
        cp "$program" "$root/bin/"
        ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory "$root"
    done
}

# Stores the standard input as a blob in the layout $1, and prints a descriptor with the media type $2.
blob() {
    local digest
    cat >"$1/new"
    digest=$(sha256sum <"$1/new" | cut -d' ' -f1)
    printf '{"mediaType":"%s","digest":"sha256:%s","size":%s}' "$type.$2" "$digest" "$(stat -c%s "$1/new")"
    mv "$1/new" "$1/blobs/sha256/$digest"
}

manifest_digest() {
    grep -o 'sha256:[0-9a-f]*' "$1/index.json"
}

pack() {
    local layout=$1 root layers='' ids='' config manifest
    mkdir -p "$layout/blobs/sha256"
    for root in "${@:3}"; do
        ids+=,\"sha256:$(tar -C "$root" -c . | sha256sum | cut -d' ' -f1)\"
        layers+=,$(tar -C "$root" -c . | gzip -1 | blob "$layout" layer.v1.tar+gzip)
    done
    config=$(printf '{"os":"linux","architecture":"%s","config":%s,"rootfs":{"type":"layers","diff_ids":[%s]}}' \
        "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')" "$2" "${ids#,}" | blob "$layout" config.v1+json)
    manifest=$(printf '{"schemaVersion":2,"mediaType":"%s","config":%s,"layers":[%s]}' \
        "$type.manifest.v1+json" "$config" "${layers#,}" | blob "$layout" manifest.v1+json)
    echo "{\"schemaVersion\":2,\"manifests\":[$manifest]}" >"$layout/index.json"
    echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
    manifest_digest "$layout"
}

push() {
    local file upload request=(curl --silent --show-error --fail --noproxy '*' --user "$4" --output /dev/null)
    for file in "$1"/blobs/sha256/*; do
        upload=$("${request[@]}" --request POST --write-out '%header{location}' "$2/blobs/uploads/")
        "${request[@]}" --upload-file "$file" "$upload&digest=sha256:${file##*/}"
    done
    "${request[@]}" --header "Content-Type: $type.manifest.v1+json" \
        --upload-file "$1/blobs/$(manifest_digest "$1" | tr : /)" "$2/manifests/$3"
}

"$@"
