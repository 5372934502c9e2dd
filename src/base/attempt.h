/*
 * attempt.h
 *		Calling a function whose error the caller can recover from.
 */
#ifndef RIVET_ATTEMPT_H
#define RIVET_ATTEMPT_H

/* Makes the call in a subtransaction, and returns its error or NULL.  A cancel is raised again. */
extern ErrorData *attempt_call(void (*call)(void *), void *argument);

#endif
