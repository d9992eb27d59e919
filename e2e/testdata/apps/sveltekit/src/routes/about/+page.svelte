<p>made at build time</p>
