/* One of each async-signal-safe call that the library answers or steers. */
#pragma once

/* Opens what the calls need and a handler could not: an event channel, a umad agent, and a server. */
void prepare_calls(void);
/* Makes them all, and checks their results. */
void make_calls(void);
