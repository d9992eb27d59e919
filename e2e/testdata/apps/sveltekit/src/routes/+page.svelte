<script>
import { onMount } from "svelte";

const { data } = $props();
let state = $state("asleep");
onMount(() => {
  state = "awake";
});
</script>

<p>{`note: ${data.note}, country: ${data.country}`}</p>
<form method="post"><input name="note" /><button type="submit">Save</button></form>
<button id="wake" type="button">{state}</button>
