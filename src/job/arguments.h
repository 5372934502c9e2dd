/*
 * arguments.h
 *		The arguments of rivet's SQL functions, none of which is STRICT.
 */
#ifndef RIVET_ARGUMENTS_H
#define RIVET_ARGUMENTS_H

#include "fmgr.h"

extern char *argument_optional_text(FunctionCallInfo fcinfo, int position);

/* Both refuse NULL. */
extern char *argument_text(FunctionCallInfo fcinfo, int position, const char *name);
extern char *argument_json(FunctionCallInfo fcinfo, int position, const char *name);

/* Returns `label`, unless it is blank or too long. */
extern char *argument_label(char *label, const char *what, size_t max_bytes);

#endif
