// The one way in which a tenant's value is shown: a D1 cell, a value of KV or R2, a message, a Workflow's output.

import { useState } from "preact/hooks";
import { Button, Dialog, Download } from "./act";
import { send } from "./api";
import { base64Of, type Content, fromJSON, hexOf, imageFormatOf, isWhole, readBeginning, textOf } from "./content";
import { count } from "./format";
import { Show, useLoaded } from "./load";

/** How many bytes are shown, as text and in hex. */
const inPreview = { text: 64_000, hex: 4000 };
const inCell = { text: 120, hex: 12 };

/** These kinds are bytes, whatever they may look like. */
const binaryKinds = ["blob", "bytes", "v8"];
/** A cell of these kinds stands for itself, with no quotes. */
const bareKinds = ["null", "integer", "real", "number", "json"];

function sizeOf({ bytes, size }: Content): string {
  if (size === undefined) return `over ${count(bytes.length)} bytes`;
  return size === 1 ? "1 byte" : `${count(size)} bytes`;
}

interface ValueProps {
  content: Content;
  /** Names the file of a download. */
  name: string;
  /** Has all of the value, where the content may be only its beginning. */
  url?: string;
}

/** Shows a value's kind and size, as much of it as a page can, and a download of all. */
function Value({ content, name, url }: ValueProps) {
  const format = imageFormatOf(content);
  const text = textOf(content, inPreview.text);
  const found = format ? `${format.toUpperCase()} image` : text === undefined ? "bytes" : "text";
  const kind = content.kind && format ? `${content.kind}, ${found}` : (content.kind ?? found);
  const isPictured = format && isWhole(content);
  const shown = Math.min(text === undefined ? inPreview.hex : inPreview.text, content.bytes.length);
  const get = async () => (url && !isWhole(content) ? (await send(url)).blob() : content.bytes);
  return (
    <>
      <div class="bar">
        <span>
          {kind}, {sizeOf(content)}
          {!isPictured && text === undefined && ", in hex"}
        </span>
        <Download name={name} get={get} />
      </div>
      {isPictured ? (
        <img class="preview" alt={name} src={`data:image/${format};base64,${base64Of(content)}`} />
      ) : (
        <pre class="preview">{text ?? hexOf(content, shown)}</pre>
      )}
      {!isPictured && shown !== content.size && <p>Cut after {count(shown)} bytes. The download has all.</p>}
    </>
  );
}

/** Loads a value, and shows it. */
export function StoredValue({ url, name, kind }: { url: string; name: string; kind?: string }) {
  const stored = useLoaded(url, (signal) => readBeginning(url, signal));
  return <Show from={stored}>{(content) => <Value content={{ ...content, kind }} name={name} url={url} />}</Show>;
}

/** Shows a value in a table. Unless that says all, a button opens the whole. */
export function Cell({ content, name, url }: ValueProps) {
  const [isOpen, setOpen] = useState(false);
  const { kind = "" } = content;
  const text = binaryKinds.includes(kind) ? undefined : textOf(content, inCell.text);
  const isCut = (content.size ?? Number.POSITIVE_INFINITY) > (text === undefined ? inCell.hex : inCell.text);
  if (kind === "rounded") return <span class="bad">about {text}. For all digits, SELECT it.</span>;
  const Text = text === undefined || bareKinds.includes(kind) ? "code" : "q";
  return (
    <>
      <Text class="cell" title={kind}>
        {text ?? hexOf(content, inCell.hex)}
      </Text>
      {isCut && "…"}
      {(isCut || text === undefined) && (
        <>
          {" "}
          <Button onPress={() => setOpen(true)}>{`${kind}, ${sizeOf(content)}`}</Button>
        </>
      )}
      {isOpen && (
        <Dialog label={name} onClose={() => setOpen(false)}>
          <h2 class="flush">{name}</h2>
          {url && !isWhole(content) ? (
            <StoredValue url={url} name={name} kind={kind} />
          ) : (
            <Value content={content} name={name} />
          )}
          <div class="bar">
            <Button onPress={() => setOpen(false)}>Close</Button>
          </div>
        </Dialog>
      )}
    </>
  );
}

/** Shows a part of an answer as JSON, unless it is absent. */
export const JSONCell = ({ value, name }: { value: unknown; name: string }) =>
  value === undefined ? null : <Cell content={fromJSON(JSON.stringify(value))} name={name} />;
