# A scripted agent that acts as planner, worker and judge. A worker obeys the words in its prompt:
#   write:WORD  adds that text as a line of the file `words`
#   ask:        asks a question, unless the prompt has `answer:` too
#   hold:WORD   waits until the flag file has that text
#   stray:      also writes a file outside its allowlist
#   workflow:   also writes a CI workflow
#   fail:       fails
# The test sets `flag` to the path of that file.
: "${flag:?}"
prompt=$(cat)
has() { printf '%s\n' "$prompt" | grep -o "$1" | sort -u | grep .; }
echo '{"usd": 0.1}' >> "$ROPEWALK_USAGE"
case $ROPEWALK_ROLE in
planner) echo "packages = [{ id = 'p', task = 'Write the words', writes = ['words', 'prompt', '**/ci.yml'] }]"; exit;;
judge) echo 'VERDICT: accept'; exit;;
esac
if has ask: && ! has answer:; then
    exec curl -sS "$ROPEWALK_MCP_URL" -H "Authorization: Bearer $ROPEWALK_MCP_TOKEN" \
        -H 'Content-Type: application/json' -d '{"jsonrpc": "2.0", "id": 1, "method": "tools/call",
        "params": {"name": "ask", "arguments": {"question": "Which word, @everyone?"}}}'
fi
for word in $(has 'hold:[a-z]*'); do
    until grep -q "$word" "$flag"; do sleep 0.05; done
done
has fail: && exit 1
has workflow: && mkdir -p .github/workflows && echo 'on: push' > .github/workflows/ci.yml
has stray: && echo text > stray
for word in $(has 'write:[a-z]*'); do
    grep -qx "$word" words || echo "$word" >> words
done
printf '%s\n' "$prompt" | sed 's/^/| /; s/\(ask\|hold\|fail\):/\1 /g' > prompt
