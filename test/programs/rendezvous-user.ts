// Comes to a rendezvous as the user with the given id, and prints the ids of those whom it meets, or its error.
import { resolveSettings } from "../../src/base/settings.ts";
import { rendezvous } from "../../src/bootstrap/rendezvous/index.ts";

const [user, trusting] = process.argv.slice(2);
process.setuid(Number(user));
// It takes root's processes for its own user's, so that only rank 0's check is left.
if (trusting) process.geteuid = () => 0;
try {
  const bootstrap = await rendezvous({}, resolveSettings());
  console.log((await bootstrap.allgather(Buffer.from(user))).map((value) => Buffer.from(value)).join());
  await bootstrap.close();
} catch (error) {
  console.log(error.message);
}
