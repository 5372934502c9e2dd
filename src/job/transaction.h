/*
 * transaction.h
 *		A worker's transactions.  None of these changes the current memory context.
 */
#ifndef RIVET_TRANSACTION_H
#define RIVET_TRANSACTION_H

extern void transaction_begin(void);
extern void transaction_commit(void);

/* For history, which need not wait for a standby. */
extern void transaction_commit_locally(void);

/*
 * For work that is safe to repeat after a crash, so that many tables share one wait for the disk
 * and the standby.  Call transaction_flush(), between transactions, before anything relies on it.
 */
extern void transaction_commit_lazily(void);
extern void transaction_flush(void);

extern void transaction_abort(void);

/*
 * Makes a call that begins and commits transactions, in a memory context of its own.  If it raises
 * an error other than a cancellation, aborts and returns that error.
 */
extern ErrorData *transaction_try(void (*call)(void *), void *argument);

/* Overrides a setting for the rest of the worker's life. */
extern void transaction_pin_setting(const char *name, const char *value);

#endif
