#!/usr/bin/env bash
# Checks and times kvlab's kernels on this machine's first GPU, and writes report.md
# beside itself. It needs the NVIDIA driver, and no Go or network. It ends within 8 minutes.
#
#   ./check.sh [--small]
#
# --small runs a few tests of each kind and benchmarks a toy model. CUDA_VISIBLE_DEVICES
# picks another card, and PYTHON another interpreter in which to look for transformers.
set -uo pipefail
if [[ $# -gt 1 || ${1:---small} != --small ]]; then
	echo "usage: $0 [--small]" >&2
	exit 2
fi
cd "$(dirname "$0")" || exit
root=$PWD
export KVLAB_TEST_DRIVER=system KVLAB_TEST_BINARY=$root/kvlab
mkdir -p logs || exit
# Where the driver cannot write to the home folder, each process would compile the kernels again.
export CUDA_CACHE_PATH=$root/compiled CUDA_CACHE_DISABLE=0

tests=. short=false scope=""
if [[ $# == 1 ]]; then
	tests='Conformance/head16/ragged|GraphReplay' short=true scope=" This was a small run, with few of the tests."
fi

deadline=470
rows=""
details=""
status=0

# step NAME SECONDS FOLDER COMMAND... runs a command in the folder that its tests expect.
step() {
	local name=$1 limit=$2 folder=$3 start=$SECONDS result=passed
	shift 3
	limit=$((limit < deadline - start ? limit : deadline - start))
	printf '%-12s ' "$name"
	(cd "$folder" && timeout --kill-after=2 $((limit > 0 ? limit : 1)) "$@") >"logs/$name.txt" 2>&1
	case $? in
	0) ;;
	124 | 137) result="RAN OUT OF TIME" ;;
	*) result=FAILED ;;
	esac
	# A sanitizer that is older than the driver can end with 0 and never start the program.
	if [[ $result == passed && " $* " == *" -test.v "* ]] && ! grep -q '^--- PASS' "logs/$name.txt"; then
		result="RAN NO TEST"
	fi
	if [[ $result != passed ]]; then
		status=1
		details+=$'\n'"## The end of logs/$name.txt"$'\n\n```\n'$(tail -n 40 "logs/$name.txt" | cut -c 1-300)$'\n```\n'
	fi
	echo "$result"
	rows+="| $name | $result | $((SECONDS - start)) |"$'\n'
}

# sanitize TOOL SECONDS TESTS. Some tests make the driver fail on purpose, so its errors are not reported.
sanitize() {
	local sanitizer
	if ! sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer); then
		rows+="| $1 | not run: no compute-sanitizer | |"$'\n'
		return
	fi
	step "$1" "$2" gpu/internal/device "$sanitizer" --tool "$1" --error-exitcode 1 --report-api-errors no \
		"$root/device.test" -test.v -test.run "$3"
}

step doctor 60 . ./kvlab doctor
step conformance 90 gpu/internal/device "$root/device.test" -test.v -test.run "$tests"
# One process at a time, as a card in exclusive mode allows no more.
step reference 120 gpu "$root/gpu.test" -test.v -test.parallel 1 -test.short="$short" -test.run ReferenceCases
step benchmark 280 . ./bench -python "${PYTHON:-python3}" "$@"
sanitize memcheck 150 'Conformance|ReferenceCases'
sanitize racecheck 90 QuickCheck

cat >report.md <<END
# kvlab GPU check

$(date -u '+%Y-%m-%d %H:%M UTC'), $SECONDS seconds in all.$scope

\`\`\`
$(cat logs/doctor.txt)
$(nvidia-smi --query-gpu=name,driver_version,power.limit --format=csv 2>/dev/null)
\`\`\`

| Step | Result | Seconds |
|---|---|---|
$rows
## Speed

$(cat logs/benchmark.txt)
$details
END
echo "The report is $root/report.md"
exit "$status"
