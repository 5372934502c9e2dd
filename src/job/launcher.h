/*
 * launcher.h
 *		The worker that starts the jobs that have "every", in all databases.
 */
#ifndef RIVET_LAUNCHER_H
#define RIVET_LAUNCHER_H

/* While the library is being preloaded. */
extern void launcher_register(void);

/* Whether a continuous job may run beside so many others.  If not, reports that at `elevel`. */
extern bool launcher_admits_continuous(const char *job, int others, int elevel);

extern PGDLLEXPORT void rivet_launcher_main(Datum unused);

#endif
