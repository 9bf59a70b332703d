# Builds a container's file tree in its fresh namespaces, then becomes its first process.
# Arguments: FOLDER HOSTNAME ro|rw [SOURCE TARGET ro|rw]... -- COMMAND...
set -eu
folder=$1 hostname=$2 root_mode=$3
shift 3
root=$folder/root
# /proc is still the outer one, so this is the id by which the owner can signal this process.
read -r outer_pid _ < /proc/self/stat

mkdir -p "$root/proc"
mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
hostname "$hostname"
while [ "$1" != -- ]; do
    target=$root$2
    if [ -d "$1" ]; then
        mkdir -p "$target"
    else
        mkdir -p "${target%/*}"
        [ -e "$target" ] || : > "$target"
    fi
    mount --rbind "$1" "$target"
    [ "$3" = rw ] || mount -o remount,bind,ro "$target"
    shift 3
done
shift
[ "$root_mode" = rw ] || mount -o remount,bind,ro "$root"

echo "$outer_pid" > "$folder/pid"
exec "$@"
