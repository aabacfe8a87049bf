// A proxy on loopback that adds a bearer token to each request, for a client that cannot send one.
// It changes nothing else. Usage: node add_token.mjs HOST:PORT TOKEN. It prints its own URL.
import { createServer, request } from "node:http";

const [daemon, token] = process.argv.slice(2);
const proxy = createServer((incoming, outgoing) => {
  const headers = { ...incoming.headers, authorization: `Bearer ${token}` };
  const options = { method: incoming.method, headers };
  const forwarded = request(`http://${daemon}${incoming.url}`, options, (response) => {
    response.pipe(outgoing.writeHead(response.statusCode, response.headers));
  });
  incoming.pipe(forwarded);
});
proxy.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${proxy.address().port}`));
