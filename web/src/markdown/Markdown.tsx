/** Renders Markdown tokens as elements, never as markup. HTML in the text is shown literally. */

import { decodeHTMLStrict } from "entities/decode";
import { Image, ImageOff } from "lucide-preact";
import type { MarkedToken, Token, Tokens } from "marked";
import { type ComponentChildren, h } from "preact";
import { useErrorBoundary, useMemo, useState } from "preact/hooks";
import { parseHttpUrl, parseLinkUrl } from "../lib/browser";
import { CopyButton } from "../ui/Button";
import { Scrollable } from "../ui/Scrollable";
import { CodeBlock } from "./CodeBlock";
import { parse } from "./parse";

const MAX_LANGUAGE_CHARS = 40;

/** A table's cell has no other way to break a line. */
const LINE_BREAK = /^<br\s*\/?>$/i;

export function Markdown({ text }: { text: string }) {
  // A parse error must not crash the transcript.
  const [error] = useErrorBoundary();
  return <div class="markdown">{error ? <p class="verbatim">{text}</p> : <Blocks text={text} />}</div>;
}

function Blocks({ text }: { text: string }) {
  return useMemo(() => <>{blocks(parse(text))}</>, [text]);
}

function blocks(tokens: Token[]): ComponentChildren {
  return (tokens as MarkedToken[]).map(block);
}

function block(token: MarkedToken): ComponentChildren {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "paragraph":
      return <p>{inline(token.tokens)}</p>;
    case "heading":
      // The page's own title is the only first-level heading.
      return h(`h${Math.min(token.depth + 1, 6)}`, null, inline(token.tokens));
    case "code":
      return <CodeBlock code={token.text} language={token.lang?.split(/\s/)[0]?.slice(0, MAX_LANGUAGE_CHARS)} />;
    case "table":
      return <Table table={token} />;
    case "blockquote":
      return <blockquote>{blocks(token.tokens)}</blockquote>;
    case "list": {
      const items = token.items.map((item) => <li>{blocks(item.tokens)}</li>);
      return token.ordered ? (
        <ol dir="auto" start={Number(token.start)}>
          {items}
        </ol>
      ) : (
        <ul dir="auto">{items}</ul>
      );
    }
    case "hr":
      return <hr />;
    case "html":
      return <p class="verbatim">{token.raw.trimEnd()}</p>;
    default:
      return inline([token]);
  }
}

function inline(tokens: Token[]): ComponentChildren {
  return (tokens as MarkedToken[]).map(span);
}

function span(token: MarkedToken): ComponentChildren {
  switch (token.type) {
    case "text":
      return token.tokens ? inline(token.tokens) : decodeHTMLStrict(token.text);
    case "escape":
      return token.text;
    case "strong":
      return <strong>{inline(token.tokens)}</strong>;
    case "em":
      return <em>{inline(token.tokens)}</em>;
    case "del":
      return <del>{inline(token.tokens)}</del>;
    case "codespan":
      return <code>{token.text}</code>;
    case "br":
      return <br />;
    case "checkbox":
      return <input type="checkbox" checked={token.checked} disabled aria-label={token.checked ? "Done" : "To do"} />;
    case "link": {
      const href = parseLinkUrl(decodeHTMLStrict(token.href))?.href;
      if (!href) return inline(token.tokens);
      return (
        <a href={href} title={href} target="_blank" rel="noopener noreferrer">
          {inline(token.tokens)}
        </a>
      );
    }
    case "image": {
      const url = parseHttpUrl(decodeHTMLStrict(token.href));
      return url ? <RemoteImage url={url} alt={token.text} /> : token.text;
    }
    default:
      return LINE_BREAK.test(token.raw) ? <br /> : token.raw;
  }
}

function Table({ table }: { table: Tokens.Table }) {
  return (
    <div class="table-block">
      <Scrollable>
        <table>
          <thead>
            <tr>
              {table.header.map((cell) => (
                <th data-align={cell.align}>{inline(cell.tokens)}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {table.rows.map((row) => (
              <tr>
                {row.map((cell) => (
                  <td data-align={cell.align}>{inline(cell.tokens)}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </Scrollable>
      <CopyButton text={table.raw.trim()} label="Copy table" />
    </div>
  );
}

/** Fetching an image tells its host whatever the model put in the address, so it waits for a click. */
function RemoteImage({ url, alt }: { url: URL; alt: string }) {
  // The consent is for this address, not for another that a growing draft puts in its place.
  const [allowed, setAllowed] = useState<string>();
  const [failed, setFailed] = useState(false);

  function allow(event: Event) {
    // The image may stand inside a link, which this click is not for.
    event.preventDefault();
    setAllowed(url.href);
  }

  function fail() {
    setAllowed(undefined);
    setFailed(true);
  }

  if (allowed === url.href) return <img src={url.href} alt={alt} referrerpolicy="no-referrer" onError={fail} />;
  return (
    <button type="button" class="remote-image" title={url.href} onClick={allow}>
      {failed ? <ImageOff /> : <Image />}
      <span>
        {failed ? "Could not load. Try again from" : "Load image from"} {url.host}
        {alt && <small>{alt}</small>}
      </span>
    </button>
  );
}
