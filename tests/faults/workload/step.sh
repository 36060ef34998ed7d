# Each step writes its output in two parts, and exits with 0 if it is told to stop in between. So
# whoever takes a stopped step for a finished one gets a wrong result.
set -e
trap 'exit 0' TERM
name=$1
shift
cat "$@" >"$name.txt"
sleep 0.2
mkdir scrap
seq 5000 >scrap/lines
echo "$name" | cat - scrap/lines >>"$name.txt"
