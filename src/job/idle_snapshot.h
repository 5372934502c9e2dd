/*
 * idle_snapshot.h
 *		Keeping a statement that only waits for a run from holding back vacuum.
 */
#ifndef RIVET_IDLE_SNAPSHOT_H
#define RIVET_IDLE_SNAPSHOT_H

/* Call before each sleep.  Does nothing unless the statement's snapshot can never be used again. */
extern void idle_snapshot_withdraw(void);

#endif
