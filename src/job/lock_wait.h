/*
 * lock_wait.h
 *		The deadline on a worker's waits for locks and for other transactions.
 */
#ifndef RIVET_LOCK_WAIT_H
#define RIVET_LOCK_WAIT_H

/* For a connected worker: gives lock_timeout a default, and has its error name who blocks. */
extern void lock_wait_limit(void);

#endif
