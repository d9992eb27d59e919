// The Worker's files, as a read-only file system. A file is unpacked while it is open.

import guard from "hearth:python";
import type { Place } from "./parts";
import type { Emscripten, FileNode } from "./pyodide";

/** Where Cloudflare has them. pywrangler relies on that. */
const root = "/session/metadata";

const [folderMode, fileMode] = [0o40555, 0o100555];
const [ENOENT, EINVAL, EROFS] = [44, 28, 69];
const [SEEK_CUR, SEEK_END] = [1, 2];

type Folder = Map<string, Folder | Place>;

interface Node extends FileNode {
  entry: Folder | Place;
}

interface Stream {
  node: Node;
  position: number;
  content?: Uint8Array;
}

function treeOf(index: Record<string, Place>): Folder {
  const tree: Folder = new Map();
  for (const [path, place] of Object.entries(index)) {
    const names = path.split("/");
    let folder = tree;
    for (const name of names.slice(0, -1)) {
      if (!(folder.get(name) instanceof Map)) folder.set(name, new Map());
      folder = folder.get(name) as Folder;
    }
    folder.set(names[names.length - 1], place);
  }
  return tree;
}

const sizeOf = ({ entry }: Node): number => (entry instanceof Map ? 0 : (entry[2] ?? entry[1]));

export function mountFiles(module: Emscripten, files: ArrayBuffer, index: Record<string, Place>): void {
  const { FS } = module;
  const fail = (errno: number): never => {
    throw new FS.ErrnoError(errno);
  };
  const refuse = () => fail(EROFS);
  // A zip archive cannot hold an earlier time, and a snapshot must find the same one.
  const time = new Date("1980-01-02");

  function contentOf(stream: Stream): Uint8Array {
    const [offset, length, size] = stream.node.entry as Place;
    const stored = new Uint8Array(files, offset, length);
    stream.content ??= size === undefined ? stored : new Uint8Array(guard.inflate(stored));
    return stream.content;
  }

  const nodeOperations = {
    getattr(node: Node) {
      const size = sizeOf(node);
      const blocks = { blksize: 4096, blocks: Math.ceil(size / 512) };
      const times = { atime: time, mtime: time, ctime: time };
      return { dev: 1, ino: node.id, mode: node.mode, nlink: 1, uid: 0, gid: 0, rdev: 0, size, ...blocks, ...times };
    },
    lookup: (parent: Node, name: string) => newNode(parent, name, (parent.entry as Folder).get(name) ?? fail(ENOENT)),
    readdir: (node: Node) => [".", "..", ...(node.entry as Folder).keys()],
    setattr: refuse,
    mknod: refuse,
  };
  const streamOperations = {
    read(stream: Stream, into: Int8Array, offset: number, length: number, position: number) {
      const part = contentOf(stream).subarray(position, position + length);
      into.set(part, offset);
      return part.length;
    },
    llseek(stream: Stream, offset: number, whence: number) {
      const position = offset + (whence === SEEK_CUR ? stream.position : whence === SEEK_END ? sizeOf(stream.node) : 0);
      return position < 0 ? fail(EINVAL) : position;
    },
    mmap(stream: Stream, length: number, position: number) {
      const ptr = module.mmapAlloc(length);
      module.HEAPU8.set(contentOf(stream).subarray(position, position + length), ptr);
      return { ptr, allocated: true };
    },
  };

  function newNode(parent: Node | null, name: string, entry: Folder | Place): Node {
    const node = FS.createNode(parent, name, entry instanceof Map ? folderMode : fileMode);
    return Object.assign(node, { entry, node_ops: nodeOperations, stream_ops: streamOperations });
  }

  FS.mkdirTree(root);
  FS.mount({ mount: () => newNode(null, "/", treeOf(index)) }, {}, root);
}
