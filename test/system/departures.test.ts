import { testDepartures } from "../support/departures.ts";

testDepartures({
  recv: /recv .* waits for rank 2 .*, but rank 2 has left its loop/,
  recvAny: /waits for any rank .* has left its loop/,
  waitUntil: /waitUntil waits for element 0.* has left its loop/,
  "a promise": /rank 2 left the step coordinator's loop in step 2/,
  "an earlier recv": /recv .* waits for rank 2 .*, but rank 2 has left its loop/,
  "late collectives": /PEs 0-1 called allreduce.*, but PE 2 called the end of its step coordinator's loop/,
  "late collectives on another team": /failed on PE 2: rank 2 has left its loop/,
});
