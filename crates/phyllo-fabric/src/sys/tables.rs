//! Objects and their tables of functions, through which the headers' inline calls go.

use std::ffi::{c_int, c_void};

use super::attributes::*;

/// An entry that is never called.
type Unused = *const c_void;
type Any = *mut c_void;
type Ep = *mut fid_ep;
type Valid = unsafe extern "C" fn(Ep, c_int, c_int, *mut usize) -> c_int;
type Message = unsafe extern "C" fn(Ep, Any, usize, Any, u64, Any) -> isize;

phyllo_abi::structs! {
    table_claims;
    fid { fclass: usize, context: Any, ops: *const fi_ops }
    fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, Any) -> c_int,
    }
    fid_fabric { fid: fid, ops: *const fi_ops_fabric }
    fi_ops_fabric {
        size: usize,
        domain: unsafe extern "C" fn(*mut fid_fabric, *mut fi_info, *mut *mut fid_domain, Any) -> c_int,
        passive_ep: Unused, eq_open: Unused, wait_open: Unused,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int,
    }
    fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr }
    fi_ops_domain {
        size: usize,
        av_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_av_attr, *mut *mut fid_av, Any) -> c_int,
        cq_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_cq_attr, *mut *mut fid_cq, Any) -> c_int,
        endpoint: unsafe extern "C" fn(*mut fid_domain, *mut fi_info, *mut Ep, Any) -> c_int,
    }
    fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(*mut fid, Any, usize, u64, u64, u64, u64, *mut *mut fid_mr, Any) -> c_int,
    }
    fid_mr { fid: fid, mem_desc: Any, key: u64 }
    fid_av { fid: fid, ops: *const fi_ops_av }
    fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, *const c_void, usize, *mut u64, u64, Any) -> c_int,
    }
    fid_cq { fid: fid, ops: *const fi_ops_cq }
    fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_data_entry, usize) -> isize,
        readfrom: Unused,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
    }
    fid_ep {
        fid: fid, ops: Unused, cm: *const fi_ops_cm, msg: *const fi_ops_msg, rma: *const fi_ops_rma, tagged: Unused,
        atomic: *const fi_ops_atomic,
    }
    fi_ops_cm { size: usize, setname: Unused, getname: unsafe extern "C" fn(*mut fid, Any, *mut usize) -> c_int }
    fi_ops_msg { size: usize, recv: Message, recvv: Unused, recvmsg: Unused, send: Message }
    fi_ops_rma {
        size: usize,
        read: unsafe extern "C" fn(Ep, Any, usize, Any, u64, u64, u64, Any) -> isize,
        readv: Unused, readmsg: Unused, write: Unused, writev: Unused,
        writemsg: unsafe extern "C" fn(Ep, *const fi_msg_rma, u64) -> isize,
    }
    fi_ops_atomic {
        size: usize, write: Unused, writev: Unused, writemsg: Unused, inject: Unused,
        readwrite: unsafe extern "C" fn(Ep, Any, usize, Any, Any, Any, u64, u64, u64, c_int, c_int, Any) -> isize,
        readwritev: Unused, readwritemsg: Unused,
        compwrite:
            unsafe extern "C" fn(Ep, Any, usize, Any, Any, Any, Any, Any, u64, u64, u64, c_int, c_int, Any) -> isize,
        compwritev: Unused, compwritemsg: Unused, writevalid: Unused, readwritevalid: Valid, compwritevalid: Valid,
    }
}
