#!/bin/bash
# Records the files beside it from the real tools. Run it as root in a throwaway machine: record.sh DIR
set -eu
cd "$1"
report() {
	lvm fullreport --all --reportformat json --units b --nosuffix \
		--configreport vg -o vg_name,vg_extent_size,vg_lock_type \
		--configreport pv -o pv_uuid,pv_name,pv_size,pv_free,pv_attr \
		--configreport lv -o lv_uuid,lv_name,lv_size,lv_tags,lv_parent,pool_lv,metadata_lv \
		--configreport pvseg -o pv_uuid,lv_uuid,pvseg_start,pvseg_size \
		--configreport seg -o lv_uuid,segtype,stripes,chunk_size "$@" data | sed 's/^ *//'
}
disks=()
for size in 1G 1G 512M; do
	file=$(mktemp)
	truncate --size $size "$file"
	disks+=("$(losetup --find --show "$file")")
	rm "$file"
done
vgcreate data "${disks[@]}"
report >empty.json

pool=(--type thin-pool --addtag stowage.pool --chunksize 64k --poolmetadatasize 8m --poolmetadataspare n)
lvcreate -n stowage_records-a --addtag stowage.records -L 8m data "${disks[0]}"
lvcreate -n stowage_pool-a "${pool[@]}" -L 204m data "${disks[0]}"
lvcreate -n stowage_vol-thin --addtag stowage.volume=vol-thin -V 100m --thinpool data/stowage_pool-a
lvcreate -n theirs-in-our-pool -s -kn data/stowage_vol-thin
lvcreate -n stowage_vol-wide --addtag stowage.volume=vol-wide -i 2 -L 64m data "${disks[1]}" "${disks[2]}"
lvcreate -n stowage_vol-untagged -L 4m data "${disks[1]}"
lvcreate -n renamed --addtag stowage.volume=vol-renamed -L 4m data "${disks[1]}"
lvcreate -n stowage_pool-half --addtag stowage.pool -L 4m data "${disks[2]}"
report >used.json
report --devices "${disks[0]},${disks[1]}" >partial.json

dd if=/dev/urandom of=/dev/data/stowage_vol-thin bs=64k seek=3 count=2 conv=fsync
tpool=data-stowage_pool--a-tpool
dmsetup status $tpool | cut -d ' ' -f 4- >pool-status.txt
dmsetup message $tpool 0 reserve_metadata_snap
thin_delta --metadata-snap --snap1 1 --snap2 2 /dev/mapper/data-stowage_pool--a_tmeta >delta.xml
dmsetup message $tpool 0 release_metadata_snap
vgremove --yes --force data
losetup --detach "${disks[@]}"

# A ring of metadata so small that its last texts wrap around.
file=$(mktemp)
truncate --size 16M "$file"
disk=$(losetup --find --show "$file")
vgcreate --devices "$disk" --metadatasize 32k --dataalignment 4k data "$disk"
for tag in $(seq 36); do vgchange --devices "$disk" --addtag "$tag" data; done
head -c 65536 "$file" | gzip -n >ring.gz
losetup --detach "$disk"
rm "$file"
