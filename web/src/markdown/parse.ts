/** Parses Markdown within limits of time and size, because some inputs would freeze the tab. */

import { Lexer, type Token, Tokenizer } from "marked";

const BASE_BUDGET_MS = 1000;
const CHARS_PER_MORE_MS = 100;
const MAX_CELLS = 50_000;
/** One match on a long run of blanks takes seconds, and cannot be interrupted. */
const LONG_BLANK = /[ \t]{1000}/;

class BoundedTokenizer extends Tokenizer {
  constructor(private readonly deadline: number) {
    super();
  }

  /** Tried first for each block, as `escape` is for each span. */
  override space(source: string) {
    this.checkTime();
    return super.space(source);
  }

  override escape(source: string) {
    this.checkTime();
    return super.escape(source);
  }

  override table(source: string) {
    // Short rows are padded to the header's width.
    const [, header = "", , body = ""] = this.rules.block.table.exec(source) ?? [];
    if (header.split("|").length * body.split("\n").length > MAX_CELLS) throw new RangeError("Too many cells.");
    return super.table(source);
  }

  private checkTime(): void {
    if (performance.now() > this.deadline) throw new RangeError("Too slow to parse.");
  }
}

export function parse(text: string): Token[] {
  if (LONG_BLANK.test(text)) throw new RangeError("Too many blanks.");
  const deadline = performance.now() + BASE_BUDGET_MS + text.length / CHARS_PER_MORE_MS;
  return new Lexer({ gfm: true, breaks: true, tokenizer: new BoundedTokenizer(deadline) }).lex(text);
}
