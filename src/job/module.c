/*
 * module.c
 *		What happens when the library is loaded.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/guc.h"

#include "job/history.h"
#include "net/retry.h"

PG_MODULE_MAGIC;

void _PG_init(void);

void
_PG_init(void)
{
	history_define_settings();
	net_define_settings();
	MarkGUCPrefixReserved("rivet");
}
