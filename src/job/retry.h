/*
 * retry.h
 *		Sending the keys of dead letters again, with the rows that the source has for them now.
 */
#ifndef RIVET_JOB_RETRY_H
#define RIVET_JOB_RETRY_H

#include "job/outlet.h"

/* After `read`, whose rows it follows into the same outlets. */
extern void retry_letters(Source *source, const ReadRequest *read, List *outlets);

#endif
