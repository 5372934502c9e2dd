/*
 * replace.h
 *		Whether a job's bookmarks still hold under a new definition.
 */
#ifndef RIVET_REPLACE_H
#define RIVET_REPLACE_H

#include "job/job.h"

/* Raises an error that asks for a reset if they do not; forgets the routes that are gone. */
extern void replace_carry_bookmarks(Job *stored, const Job *replacement);

#endif
