// A PMI-1 server, which stands in for that of Slurm or MPICH.

/** Returns the function that serves one line from a PE. `reply` takes a line for that PE, without its newline. */
export function pmiServer(size: number, reply: (pe: number, line: string) => void, abort: (status: number) => void) {
  const values = new Map<string, string>();
  const waiting: number[] = [];
  return (pe: number, line: string): void => {
    const { cmd, key, value, exitcode } = Object.fromEntries(line.split(" ").map((word) => word.split("=")));
    const replies = {
      init: "response_to_init rc=0 pmi_version=1 pmi_subversion=1",
      get_maxes: "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
      get_my_kvsname: "my_kvsname kvsname=job",
      put: line.length < 1024 && key?.length < 64 ? "put_result rc=0" : "put_result rc=-1 msg=too_long",
      get: values.has(key) ? `get_result rc=0 value=${values.get(key)}` : "get_result rc=-1 msg=key_not_found",
      finalize: "finalize_ack",
    };
    if (cmd === "put") values.set(key, value);
    if (cmd === "abort") abort(Number(exitcode));
    else if (cmd !== "barrier_in") reply(pe, `cmd=${replies[cmd]}`);
    else if (waiting.push(pe) === size) for (const waiter of waiting.splice(0)) reply(waiter, "cmd=barrier_out");
  };
}
