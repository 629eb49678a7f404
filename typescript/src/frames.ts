/** A frame is a number in four bytes, how many parts it has in one, each part's length in four, and the parts. */

const HEAD = 5;

export function encode(number: number, parts: readonly (string | Uint8Array)[]): Buffer {
  const lengths = parts.map((part) => Buffer.byteLength(part));
  let offset = HEAD + 4 * parts.length;
  const frame = Buffer.allocUnsafe(lengths.reduce((sum, length) => sum + length, offset));
  frame.writeUInt32BE(number);
  frame.writeUInt8(parts.length, 4);
  parts.forEach((part, index) => {
    if (typeof part === "string") frame.write(part, offset);
    else frame.set(part, offset);
    const length = lengths[index] ?? 0;
    frame.writeUInt32BE(length, HEAD + 4 * index);
    offset += length;
  });
  return frame;
}

/** Gives a function to feed with bytes as they come. */
export function decoder(take: (number: number, parts: Buffer[]) => void): (chunk: Buffer) => void {
  let chunks: Buffer[] = [];
  let held = 0;
  // Chunks are joined only once this much is there, so that a large frame is copied once.
  let needed = HEAD;
  return (chunk) => {
    chunks.push(chunk);
    held += chunk.length;
    while (held >= needed) {
      const bytes = chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks);
      chunks = [bytes];
      const count = bytes.readUInt8(4);
      const ends = [HEAD + 4 * count];
      needed = HEAD + 4 * count;
      if (held < needed) return;
      for (let index = 0; index < count; index++) {
        needed += bytes.readUInt32BE(HEAD + 4 * index);
        ends.push(needed);
      }
      if (held < needed) return;
      const parts = ends.slice(1).map((end, index) => bytes.subarray(ends[index], end));
      held -= needed;
      chunks = held > 0 ? [bytes.subarray(needed)] : [];
      needed = HEAD;
      take(bytes.readUInt32BE(), parts);
    }
  };
}
