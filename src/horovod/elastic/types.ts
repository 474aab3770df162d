/** Options of `elastic`. Every worker passes the same. */
export interface ElasticOptions {
  /** A file that rank 0 replaces at a commit, and from which the job resumes if no worker holds a commit. */
  checkpoint?: string;
  /** Writes the checkpoint only at every Nth commit, and at the last. Default: 1. */
  checkpointEvery?: number;
}

/** The training loop. `commit` is collective; let its rejection, and that of any other call, pass through. */
export type ElasticTrain<S, R> = (state: S, commit: () => Promise<void>) => Promise<R>;
