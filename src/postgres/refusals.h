/*
 * refusals.h
 *		Applying staged rows so that those which the target refuses become dead letters.
 */
#ifndef RIVET_POSTGRES_REFUSALS_H
#define RIVET_POSTGRES_REFUSALS_H

#include "postgres/stage.h"
#include "postgres/target.h"

/* Applies the rows in a subtransaction, and returns NULL or the error that they caused. */
typedef ErrorData *(*RowsAttempt)(const void *argument, Stage *rows);

/* For rows whose attempt has given `error`: applies all of them that the target accepts. */
extern void refusals_sift(const Target *target, Stage *rows, ErrorData *error, RowsAttempt attempt,
						  const void *argument);

#endif
