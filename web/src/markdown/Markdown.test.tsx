import { renderToString } from "preact-render-to-string";
import { expect, test } from "vitest";
import { Markdown } from "./Markdown";
import { parse } from "./parse";

const render = (text: string) => renderToString(<Markdown text={text} />);

test.each([
  "<script>alert(1)</script>",
  "text <img src=x onerror=alert(1)>",
  "&lt;img src=x&gt;",
  "[a](javascript:alert(1))",
  "[a](data:text/html,x)",
  "[a](v1/threads)",
  "![a](https://example.com/a.png)",
  "![a](data:image/png;base64,AAAA)",
  '```"><img src=x>\n<script>\n```',
])("%s makes no script, link or image", (text) => {
  expect(render(text)).not.toMatch(/<(script|a|img)\b/);
});

test.each([
  ["**a** _b_ ~~c~~", "<strong>a</strong> <em>b</em> <del>c</del>"],
  ["&copy; `&copy;` \\*", "© <code>&amp;copy;</code> *"],
  ["3. a", '<ol dir="auto" start="3"><li>a</li></ol>'],
  ["# a", "<h2>a</h2>"],
  ["|a|\n|-:|\n|b<br>c|", '<td data-align="right">b<br/>c</td>'],
  ["[a](https://example.com)", 'rel="noopener noreferrer"'],
  ["[a](https://example.com/?a&amp;b)", 'href="https://example.com/?a&amp;b"'],
  ["```\nunfinished", "<code>unfinished</code>"],
])("%j is rendered", (text, html) => {
  expect(render(text)).toContain(html);
});

test("text that would freeze the tab is not parsed", () => {
  expect(() => parse(`a${" ".repeat(60_000)}b`)).toThrow(RangeError);
  expect(() => parse(`${"|a".repeat(1500)}\n${"|-".repeat(1500)}\n${"|\n".repeat(1500)}`)).toThrow(RangeError);
});
