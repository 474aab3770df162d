/** Cuts a stream of text into lines. */
export class LineSplitter {
  /** The last line, whose end has not come yet. */
  partial = "";

  /** The lines that `text` completes, without their newlines. */
  take(text: string): string[] {
    const lines = text.split("\n");
    lines[0] = this.partial + lines[0];
    this.partial = lines.pop() as string;
    return lines;
  }
}
