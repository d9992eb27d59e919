// Changes to the SDK's QuickJS engine, without which a large run takes quadratic time.

/**
 * For each event, the engine searches a list of everything that the run has begun. This gives it an index,
 * which counts on the list only growing, and is made anew if it has not. The block keeps its names from the workflow's.
 */
const indexedSearch = {
  needs: "function markCreated(vm, cidJs",
  from: `var __p=globalThis.__pending.find(\${predicate});`,
  to: `{
    const list = globalThis.__pending;
    let index = globalThis.__hearthIndex;
    if (index?.list !== list || index.seen > list.length) {
      index = { list, seen: 0, ops: new Map() };
      globalThis.__hearthIndex = index;
    }
    for (; index.seen < list.length; index.seen++) {
      const op = list[index.seen];
      index.ops.set(op.correlationId, [...(index.ops.get(op.correlationId) ?? []), op]);
    }
  }
  var __p=globalThis.__hearthIndex.ops.get(\${cidJs})?.find(\${predicate});`,
};

/**
 * Each new step adds the same key to two tables. QuickJS shares one list of keys between objects
 * that are alike, so it compares and copies the whole list for each step. Another prototype makes them unlike.
 */
const unlikeTables = {
  from: "globalThis.__awaitedCids = {};",
  to: "globalThis.__awaitedCids = Object.create(null);",
};

/** An SDK that lacks a change's texts is left without that change, and is only slower. */
export function speedUp(source: string): string {
  const searching = source.includes(indexedSearch.needs)
    ? source.replace(indexedSearch.from, () => indexedSearch.to)
    : source;
  return searching.replace(unlikeTables.from, () => unlikeTables.to);
}
