# shellcheck shell=bash
# The tools that lint the HTML report's script, and that drive the report in Chromium.
# shellcheck disable=SC2154 # common.sh sets root

browser_tests=$root/tests/browser

install_browser_tools() {
    # Node.js often comes from another source than Debian, whose packages would conflict with it.
    command -v npm >/dev/null || install_packages "$root/scripts/packages/optional/node.txt"
    if [[ ! $browser_tests/node_modules/.package-lock.json -nt $browser_tests/package-lock.json ]]; then
        npm ci --prefix "$browser_tests" --ignore-scripts --no-audit --no-fund >&2
    fi
}

lint_browser_scripts() (
    cd "$root" || exit
    "$browser_tests/node_modules/.bin/eslint" --config "$browser_tests/eslint.config.js" \
        host/export/src/html/page tests/browser/*.js
    "$browser_tests/node_modules/.bin/tsc" --project "$browser_tests"
)
